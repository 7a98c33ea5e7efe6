/*
 * result.h
 *	  Forming the rows that the SQL functions return.
 */
#ifndef IDEM_RESULT_H
#define IDEM_RESULT_H

#include "protocol/answer.h"
#include "shmem/counters.h"
#include "storage/health.h"

extern Datum result_datum(FunctionCallInfo fcinfo, const IdemResult *result);
extern Datum interval_datum(Duration span);
extern Datum statistics_datum(FunctionCallInfo fcinfo, const Statistics *statistics);
extern Datum health_datum(FunctionCallInfo fcinfo, const Health *health);

#endif
