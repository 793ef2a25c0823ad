#include "coordinator/access/tokens.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>

#include "common/duration.h"
#include "common/each.h"

#define TOKENS_MAX 20000
#define SEAL_DIGITS 32

static char *derive(const struct tokens *tokens, const char *purpose, uint64_t number) {
    g_autofree char *text = g_strdup_printf("%s %" PRIx64, purpose, number);
    return secret_derive(tokens->pool_token, text, strlen(text));
}

static uint64_t proof_for(const struct tokens *tokens, const struct identity *holder) {
    g_autofree char *digits = derive(tokens, "revoked", holder->id);
    digits[2 * sizeof(uint64_t)] = '\0';
    return g_ascii_strtoull(digits, NULL, 16);
}

struct tokens *tokens_new(const char *pool_token) {
    struct tokens *tokens = g_new(struct tokens, 1);
    *tokens = (struct tokens){pool_token, g_ptr_array_new_with_free_func(g_free),
                              g_hash_table_new(g_int64_hash, g_int64_equal)};
    return tokens;
}

static void forget_keys(struct tokens *tokens) {
    g_free(tokens->keys.revoked);
    g_free(tokens->keys.transfer_key);
    tokens->keys = (Wire__Keys){0};
}

void tokens_free(struct tokens *tokens) {
    forget_keys(tokens);
    g_hash_table_unref(tokens->by_proof);
    g_ptr_array_unref(tokens->all);
    g_free(tokens);
}

void tokens_restore(struct tokens *tokens, const struct token *saved) {
    struct token *token = g_memdup2(saved, sizeof *saved);
    token->proof = proof_for(tokens, &token->holder);
    g_ptr_array_add(tokens->all, token);
    g_hash_table_insert(tokens->by_proof, &token->proof, token);
    forget_keys(tokens);
}

struct token *tokens_find_by_proof(const struct tokens *tokens, uint64_t proof) {
    struct token *token = g_hash_table_lookup(tokens->by_proof, &proof);
    return token && !token->revoked_ms ? token : NULL;
}

struct token *tokens_find_named(const struct tokens *tokens, const char *name) {
    FOR_EACH (struct token, token, tokens->all)
        if (!token->revoked_ms && g_str_equal(token->holder.name, name))
            return token;
    return NULL;
}

int tokens_check(const struct tokens *tokens, const struct identity *holder,
                 struct muster_error *err) {
    if (holder->role == ROLE_POOL)
        return 0;
    uint64_t proof = proof_for(tokens, holder);
    const struct token *token = g_hash_table_lookup(tokens->by_proof, &proof);
    if (!token)
        return muster_error_set(err, -EACCES,
                                "the coordinator's journal lacks the token '%s'; ask an admin for "
                                "a new one",
                                holder->name);
    if (token->revoked_ms)
        return muster_error_set(
            err, -EACCES, "the token '%s' was revoked; ask an admin for a new one", holder->name);
    return 0;
}

int tokens_create(struct tokens *tokens, const struct identity *holder, const char *creator,
                  int64_t now_ms, struct muster_error *err) {
    if (tokens_find_named(tokens, holder->name))
        return muster_error_set(err, -EEXIST,
                                "there is a token '%s' already; revoke it, or choose another name",
                                holder->name);
    guint valid = 0;
    FOR_EACH (struct token, token, tokens->all)
        valid += !token->revoked_ms;
    if (valid >= TOKENS_MAX)
        return muster_error_set(err, -ENOSPC, "the pool has its limit of %d tokens; revoke some",
                                TOKENS_MAX);
    struct token token = {*holder, .created_ms = now_ms, .version = ++tokens->version};
    g_strlcpy(token.creator, creator, sizeof token.creator);
    tokens_restore(tokens, &token);
    return 0;
}

void tokens_revoke(struct tokens *tokens, struct token *token, int64_t now_ms) {
    guint at = 0;
    g_ptr_array_find(tokens->all, token, &at);
    g_ptr_array_add(tokens->all, g_ptr_array_steal_index(tokens->all, at));
    token->revoked_ms = MAX(now_ms, 1);
    token->version = ++tokens->version;
    forget_keys(tokens);
}

/* The key for transfers changes with each agent's token that is revoked. */
static void make_keys(struct tokens *tokens) {
    Wire__Keys *keys = &tokens->keys;
    uint64_t revoked_agents = 0;
    bool has_agents = false;
    wire__keys__init(keys);
    keys->revoked = g_new(uint64_t, REVOCATIONS_KEPT);
    for (guint i = tokens->all->len; i-- > 0;) {
        const struct token *token = tokens->all->pdata[i];
        has_agents |= token->holder.role == ROLE_AGENT;
        if (token->revoked_ms && token->holder.role == ROLE_AGENT)
            revoked_agents ^= token->holder.id;
        if (token->revoked_ms && keys->n_revoked < REVOCATIONS_KEPT)
            keys->revoked[keys->n_revoked++] = token->proof;
    }
    keys->transfer_key = has_agents ? derive(tokens, "transfers", revoked_agents) : g_strdup("");
}

Wire__Keys *tokens_keys(struct tokens *tokens) {
    if (tokens->all->len == 0)
        return NULL;
    if (!tokens->keys.transfer_key)
        make_keys(tokens);
    return &tokens->keys;
}

char *tokens_seal(const struct tokens *tokens, uint64_t job, const Wire__JobSpec *spec) {
    g_autofree char *key = derive(tokens, "job", job);
    g_autofree uint8_t *packed = g_malloc(wire__job_spec__get_packed_size(spec) + 1);
    char *seal = secret_derive(key, packed, wire__job_spec__pack(spec, packed));
    seal[SEAL_DIGITS] = '\0';
    return seal;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct token *)a)->holder.name, ((const struct token *)b)->holder.name);
}

char *tokens_describe(const struct tokens *tokens) {
    g_autoptr(GList) valid = NULL;
    FOR_EACH (struct token, token, tokens->all)
        if (!token->revoked_ms)
            valid = g_list_prepend(valid, token);
    valid = g_list_sort(valid, compare_names);
    json_t *list = json_array();
    for (GList *at = valid; at; at = at->next) {
        const struct token *token = at->data;
        json_array_append_new(list,
                              json_pack("{s:s, s:s, s:s, s:s}", "name", token->holder.name, "role",
                                        token_role_name(token->holder.role), "created_at",
                                        timestamp_format(token->created_ms).text, "created_by",
                                        token->creator));
    }
    json_auto_t *described = json_pack("{s:o}", "tokens", list);
    return json_dumps(described, JSON_COMPACT);
}
