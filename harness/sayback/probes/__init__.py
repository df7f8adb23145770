"""What a check calls: `say`, `embed`, `logits` and the others, and the oracles that judge their replies."""
