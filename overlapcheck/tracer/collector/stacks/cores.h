#pragma once

/* Notes how many cores this process may use: those of its affinity, within its control groups' quotas. */
void cores_note(void);
