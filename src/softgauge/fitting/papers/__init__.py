"""The papers' methods: one recurrent network, its shape given or found by GA, HGA, PSO or another search."""
