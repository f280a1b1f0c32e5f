"""Files whose translations are filled in: gettext, XLIFF, subtitles, JSON catalogues, memories and tables."""

from seqrl.data.catalogues.finding import is_catalogue as is_catalogue
