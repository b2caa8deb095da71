"""From a public function down to XLA: differentiation rules, primitives and custom calls."""
