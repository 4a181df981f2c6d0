"""A report as rows, pages, snippets and an Optuna study."""
