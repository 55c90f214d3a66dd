/* Follows the copies that may still be under way, and drops each one's guard as soon as any thread could know that its
 * copy is done. In doubt it drops it early: that can only hide a race, whereas a guard that stays too long makes a
 * correct program's system call fail.
 */
#pragma once
#include "races/guards.h"
#include "record/functions.h"

/* False if there is no room for another guard. */
bool pending_add(const Call *call, Guard guard);
void pending_on_record(const Call *call);
void pending_on_stream_wait(const Call *call);

/* Each drops the guards of the copies that are ordered before the thing it names. */
void pending_stream_done(const Call *call);
void pending_before_signal(Call *call);
void pending_event_done(uint64_t event);
void pending_context_done(const Call *call);
void pending_range_done(uint64_t address, uint64_t bytes);
void pending_all_done(void);
/* Lifts every guard, and refuses new ones. */
void pending_close(void);
/* For any other work on a stream: the legacy stream passes order between the blocking ones. */
void pending_on_work(const Call *call);
/* From now on a wait for one context may cover others. */
void pending_on_green_context(void);
