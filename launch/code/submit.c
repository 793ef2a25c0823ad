#include "launch/code/submit.h"

#include <errno.h>
#include <fcntl.h>

#include "os/cleanup.h"
#include "os/clock.h"
#include "proto/bulk/code.h"
#include "proto/redial.h"

#define FIRST_POLL_MS 4
#define LONGEST_POLL_MS 100
#define SENDS_MAX 4
/* For the coordinator's disk, and its standbys. */
#define STORE_WAIT_MS (10 * MINUTE_MS)

int code_submit(struct client *client, Wire__JobSpec *spec, int code_fd, Wire__Reply **ret,
                struct muster_error *err) {
    MUSTER_AUTOCLOSE int fd = *spec->code_id ? code_fd : -1;
    Wire__Submit submit = WIRE__SUBMIT__INIT;
    submit.spec = spec;
    struct backoff backoff = {FIRST_POLL_MS, LONGEST_POLL_MS};
    struct muster_error why = {"the coordinator keeps asking for them"};
    int64_t give_up_ms = clock_now_ms() + STORE_WAIT_MS;
    for (int sends = 0;;) {
        g_autoptr(Wire__Reply) reply = NULL;
        int r = client_submit(client, &submit, &reply, err);
        if (r < 0)
            return r;
        if (!reply->lacks_code && !reply->is_storing_code) {
            /* An embedded pool has inherited the descriptor. */
            if (fd >= 0)
                fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, spec->code_size);
            *ret = g_steal_pointer(&reply);
            return 0;
        }
        if (reply->lacks_code && sends == SENDS_MAX)
            return muster_error_set(err, -EIO, "cannot send the job's files: %s", why.message);
        if (reply->lacks_code) {
            sends += client_send_code(client, spec, fd, &why) != -EBUSY;
            give_up_ms = clock_now_ms() + STORE_WAIT_MS;
        }
        client_sleep(client, backoff_next_ms(&backoff));
        if (client_take_signal(client))
            return muster_error_set(err, -EINTR, "interrupted; the job was not submitted");
        if (clock_now_ms() >= give_up_ms)
            return muster_error_set(err, -ETIMEDOUT,
                                    "the coordinator and its standbys have not stored the job's "
                                    "files within %s; the job was not submitted",
                                    duration_format(STORE_WAIT_MS).text);
    }
}
