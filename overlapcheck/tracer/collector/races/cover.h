/* Drops each guard as soon as any thread could know that its copy is done. In doubt it drops it early: that can only
 * hide a race, whereas a guard that stays too long makes a correct program's system call fail.
 */
#pragma once
#include "record/functions.h"
#include "races/guards.h"

void cover_guard(const Call *call, Guard guard);
void cover_record(const Call *call);
void cover_stream_wait(const Call *call);

/* Each drops the guards of the copies that are ordered before the thing it names. */
void cover_stream(const Call *call);
void cover_before_signal(Call *call);
void cover_event(uint64_t event);
void cover_context(const Call *call);
void cover_range(uint64_t address, uint64_t bytes);
void cover_everything(void);
/* Lifts every guard, and refuses new ones. */
void cover_close(void);
/* For any other work on a stream: the legacy stream passes order between the blocking ones. */
void cover_work(const Call *call);
