"""Two reports side by side: pairing their results, the rules of a gate, reruns and bisection."""
