/*
 * launcher.h
 *	  Starting the background processes.
 */
#ifndef IDEM_LAUNCHER_H
#define IDEM_LAUNCHER_H

#include "postmaster/bgworker.h"

#include "clock.h"
#include "compat.h"

extern void launcher_start_with_server(void);
extern void launcher_ensure_running(void);
extern BackgroundWorkerHandle *launcher_start_worker(Oid database, TimestampTz resume_at);
extern bool launcher_assume_office(void);

extern PGDLLEXPORT void idem_launcher_main(Datum unused);
extern PGDLLEXPORT void idem_worker_main(Datum database);

#endif
