"""What finished runs show: significance, seeds and the report. And what `doctor` finds."""
