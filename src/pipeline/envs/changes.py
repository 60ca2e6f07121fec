"""Summarizes a step from two observations, for environments whose page structure is unknown."""

MAX_SUMMARY_LENGTH = 200


def summarize_change(page: str, next_page: str, done: bool) -> str:
    """Return the lines of `next_page` that `page` lacks. A final page is omitted: it may contain the reward."""
    if done:
        return "The episode ends."
    old_lines = set(page.splitlines())
    new_text = " ".join(line for line in next_page.splitlines() if line not in old_lines)
    return " ".join(new_text.split())[:MAX_SUMMARY_LENGTH] or "Nothing new is shown."
