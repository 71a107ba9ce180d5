"""The papers' methods: recurrent networks, their shape given or found by a search."""
