/* A doubly linked list whose links lie inside its items. It does no locking. */
#ifndef TL_UTIL_LIST_H
#define TL_UTIL_LIST_H

#include <stddef.h>

typedef struct tl_link {
    struct tl_link *previous, *next;
} tl_link;

/* A zeroed list is empty. It may be moved by assignment. */
typedef struct tl_list {
    tl_link *first, *last;
} tl_list;

/* The item that has this link as its `member`. */
#define TL_CONTAINER_OF(link, type, member) ((type *)((char *)(link) - offsetof(type, member)))

static inline void tl_list_append(tl_list *list, tl_link *link)
{
    *link = (tl_link){.previous = list->last};
    *(list->last ? &list->last->next : &list->first) = link;
    list->last = link;
}

static inline void tl_list_remove(tl_list *list, tl_link *link)
{
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
}

/* Removes the first link and returns it, or NULL. */
static inline tl_link *tl_list_pop(tl_list *list)
{
    tl_link *link = list->first;
    if (link) tl_list_remove(list, link);
    return link;
}

#endif
