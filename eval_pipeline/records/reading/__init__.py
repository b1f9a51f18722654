"""Users' tables, in every format and as people save them."""
