"""Files whose translations are filled in: gettext, XLIFF, subtitles, JSON catalogues, memories and tables."""
