from seqrl.data.readers.tables import to_example as to_example
from seqrl.data.readers.tables import to_text as to_text
