"""Program -> results: binding, the arena, the weight store, state and profiles."""
