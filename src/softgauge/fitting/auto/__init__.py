"""The default method: a blend of linear, tree and recurrent members, validated on blocks of time."""
