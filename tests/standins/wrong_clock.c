/* Preload this for a wall clock that is $WRONG_CLOCK seconds ahead. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock_id, struct timespec *tp) {
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    const char *lead = clock_id == CLOCK_REALTIME ? getenv("WRONG_CLOCK") : NULL;
    if (result == 0 && lead)
        tp->tv_sec += strtol(lead, NULL, 10);
    return result;
}
