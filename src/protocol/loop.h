/*
 * loop.h
 *	  Refusing keys that a loop's query takes for work in a later transaction.
 */
#ifndef IDEM_LOOP_H
#define IDEM_LOOP_H

extern void loop_watch_transactions(void);
extern void loop_note_key(void);

#endif
