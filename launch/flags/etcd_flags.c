#include "launch/flags/etcd_flags.h"

#include <errno.h>

#include "common/duration.h"
#include "launch/daemon.h"
#include "os/files.h"

/* etcd grants no shorter lease. */
#define LEADER_TIMEOUT_MIN_MS (2 * SECOND_MS)
#define LEADER_TIMEOUT_MAX_MS (10 * MINUTE_MS)

const struct flag *etcd_flags_table(struct etcd_flags *flags) {
    struct candidate_options *options = &flags->options;
    struct etcd_options *etcd = &options->etcd;
    options->leader_timeout_ms = NEVER;
    const struct flag table[ETCD_FLAG_COUNT + 1] = {
        {"etcd", FLAG_TEXT, &etcd->urls, "URL[,URL]",
         "Members of an etcd that elects the leader and keeps the journal"},
        {"pool", FLAG_TEXT, &etcd->pool, "NAME",
         "This pool's name, if several share one etcd (muster)"},
        {"advertise-addr", FLAG_TEXT, &flags->advertised, "HOST",
         "How the other coordinators reach this one (as --listen, or the host name)"},
        {"leader-timeout", FLAG_DURATION, &options->leader_timeout_ms, "DURATION",
         "Silence after which the leader is replaced (3s)"},
        {"etcd-cacert", FLAG_TEXT, &etcd->tls.authority, "FILE",
         "The authority that signs etcd's certificates (the system's authorities)"},
        {"etcd-cert", FLAG_TEXT, &etcd->tls.certificate, "FILE", "A certificate to show etcd"},
        {"etcd-key", FLAG_TEXT, &etcd->tls.key, "FILE", "Its key"},
        {"etcd-user", FLAG_TEXT, &etcd->user, "NAME", "The user to sign in to etcd as"},
        {"etcd-password-file", FLAG_TEXT, &flags->password_file, "FILE", "That user's password"},
    };
    return memcpy(flags->table, table, sizeof table);
}

/* MUSTER_ADVERTISE_ADDR may be meant for an agent. */
static const char *first_given(const struct etcd_flags *flags) {
    for (const struct flag *flag = flags->table; flag->name; flag++) {
        bool is_given = flag->type == FLAG_TEXT ? *(const char **)flag->value != NULL
                                                : *(int64_t *)flag->value != NEVER;
        if (is_given && flag->value != &flags->advertised)
            return flag->name;
    }
    return NULL;
}

int etcd_flags_finish(struct etcd_flags *flags, struct muster_error *err) {
    struct candidate_options *options = &flags->options;
    struct etcd_options *etcd = &options->etcd;
    if (!etcd->urls)
        return first_given(flags)
                   ? muster_error_set(err, -EINVAL, "--%s needs --etcd", first_given(flags))
                   : 0;
    etcd->pool = etcd->pool ?: "muster";
    if (options->leader_timeout_ms == NEVER)
        options->leader_timeout_ms = DEFAULT_LEADER_TIMEOUT_MS;
    if (options->leader_timeout_ms < LEADER_TIMEOUT_MIN_MS ||
        options->leader_timeout_ms > LEADER_TIMEOUT_MAX_MS)
        return muster_error_set(err, -EINVAL, "--leader-timeout must be from %s to %s",
                                duration_format(LEADER_TIMEOUT_MIN_MS).text,
                                duration_format(LEADER_TIMEOUT_MAX_MS).text);
    if (flags->advertised &&
        (endpoint_parse(flags->advertised, 0, &flags->host, err) < 0 || flags->host.port))
        return muster_error_set(err, -EINVAL,
                                "--advertise-addr takes a name or an address, and no port");
    options->host = flags->advertised ? flags->host.host : NULL;
    if (!etcd->user != !flags->password_file)
        return muster_error_set(err, -EINVAL, "--etcd-user and --etcd-password-file go together");
    if (etcd->tls.key && !etcd->tls.certificate)
        return muster_error_set(err, -EINVAL, "--etcd-key needs --etcd-cert");
    if (flags->password_file && text_read_file(flags->password_file, &flags->password, err) < 0)
        return muster_error_prefix(err, -EINVAL, "--etcd-password-file");
    if (flags->password)
        flags->password[strcspn(flags->password, "\r\n")] = '\0';
    etcd->password = flags->password;
    return 0;
}
