#include "proto/link/identity.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>

#define PREFIX "muster"
#define SECRET_DIGITS 64
#define FIRST_BYTES G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"

const struct identity pool_identity = {ROLE_POOL, "pool"};

const char *token_role_name(enum token_role role) {
    static const char *const names[] = {"pool", "admin", "user", "agent"};
    return names[role];
}

static bool is_name(const char *name) {
    return strspn(name, FIRST_BYTES) > 0 && !name[strspn(name, FIRST_BYTES ".-@")] &&
           strlen(name) <= IDENTITY_NAME_MAX;
}

int identity_make(const char *name, const char *role, uint64_t id, struct identity *ret,
                  struct muster_error *err) {
    struct identity made = {ROLE_ADMIN, .id = id};
    while (made.role < ROLE_AGENT && !g_str_equal(role, token_role_name(made.role)))
        made.role++;
    if (!g_str_equal(role, token_role_name(made.role)))
        return muster_error_set(err, -EINVAL, "--role must be admin, user or agent");
    if (!is_name(name))
        return muster_error_set(err, -EINVAL,
                                "a token's name is like an account's: 1 to %d ASCII letters, "
                                "digits and '_', and after the first also '.', '-' and '@'",
                                IDENTITY_NAME_MAX);
    if (g_str_equal(name, pool_identity.name))
        return muster_error_set(
            err, -EINVAL, "the name '%s' stands for the pool's own token; choose another", name);
    g_strlcpy(made.name, name, sizeof made.name);
    *ret = made;
    return 0;
}

bool identity_parse(const char *label, struct identity *ret) {
    g_auto(GStrv) parts = g_strsplit(label, ":", 4);
    guint64 id = 0;
    return g_strv_length(parts) == 4 && g_str_equal(parts[0], PREFIX) &&
           g_ascii_string_to_unsigned(parts[3], 16, 0, G_MAXUINT64, &id, NULL) &&
           identity_make(parts[2], parts[1], id, ret, &(struct muster_error){0}) == 0;
}

char *secret_derive(const char *token, const void *purpose, size_t size) {
    return g_compute_hmac_for_data(G_CHECKSUM_SHA256, (const guchar *)token, strlen(token), purpose,
                                   size);
}

char *identity_token(const struct identity *identity, const char *pool_token) {
    g_autofree char *label = g_strdup_printf(
        PREFIX ":%s:%s:%016" PRIx64, token_role_name(identity->role), identity->name, identity->id);
    g_autofree char *secret = secret_derive(pool_token, label, strlen(label));
    return g_strconcat(label, ":", secret, NULL);
}

char *identity_label_in(const char *token) {
    const char *colon = strrchr(token, ':');
    if (!colon || strlen(colon + 1) != SECRET_DIGITS)
        return NULL;
    g_autofree char *label = g_strndup(token, colon - token);
    return identity_parse(label, &(struct identity){0}) ? g_steal_pointer(&label) : NULL;
}
