from seqrl.data.readers.file_format import check_first_line as check_first_line
from seqrl.data.readers.file_format import check_supported as check_supported
