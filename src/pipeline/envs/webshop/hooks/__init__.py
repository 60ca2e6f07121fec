"""WebShop's hooks for the reports, the log importers and the `play` command. See docs/reports.md."""
