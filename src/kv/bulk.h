/* Reads that will go on to take most of each file, so that a store may read well ahead. */
#ifndef TL_KV_BULK_H
#define TL_KV_BULK_H

/* The key of their scope, whose value is then not NULL. */
extern const char tl_bulk_reads_key;

#endif
