"""Text generation: the prompts, the calls of `generate`, and the shortcut that times them."""
