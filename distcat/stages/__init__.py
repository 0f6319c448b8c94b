"""One file a stage: read tables, call the methods, write a table. No stage imports another."""
