/*
 * begin.h
 *	  Giving a free key to a request, or answering that it replays or must wait.
 */
#ifndef IDEM_BEGIN_H
#define IDEM_BEGIN_H

#include "protocol/answer.h"
#include "protocol/turn.h"

extern bool begin_key(const Request *request, IdemResult *result);
extern KeyState complete_key(const Request *request);
extern void recover_key(const IdemKey *key, Duration lease, IdemResult *result);

#endif
