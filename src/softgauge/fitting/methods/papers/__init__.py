"""The papers' methods: one recurrent network, its shape given or found by a search."""
