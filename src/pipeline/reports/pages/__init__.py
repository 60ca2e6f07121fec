"""One module per page. Its `build_page` turns `StudyResults` into a `Page`."""
