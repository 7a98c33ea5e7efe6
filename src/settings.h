/*
 * settings.h
 *	  The idempotency.* settings.
 */
#ifndef IDEM_SETTINGS_H
#define IDEM_SETTINGS_H

extern double setting_ttl_seconds;
extern int setting_max_response_size;
extern int setting_max_open_claims;
extern bool setting_citus_warning;
extern bool setting_purge;
extern int setting_purge_interval_ms;
extern int setting_purge_batch_size;

extern void settings_define(void);

#endif
