"""HTML pages, charts and exports."""
