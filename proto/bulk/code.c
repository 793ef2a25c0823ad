#include "proto/bulk/code.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdio.h>

#define PIECE_BYTES (256 << 10)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

char *code_name(const Wire__JobSpec *spec) {
    return g_strconcat(spec->code_id, *spec->account ? "-" : "", spec->account, NULL);
}

bool code_is_working_dir(const Wire__JobSpec *spec) {
    return *spec->code_id && !g_path_is_absolute(spec->dir);
}

bool code_id_is_valid(const char *id) {
    return code_name_is_valid(id) && !id[CODE_ID_LENGTH];
}

bool code_name_is_valid(const char *name) {
    return strspn(name, "0123456789abcdef") == CODE_ID_LENGTH &&
           (!name[CODE_ID_LENGTH] || name[CODE_ID_LENGTH] == '-') && !strchr(name, '/');
}

/* GLib's SHA-256 takes several times as long. */
int code_find_id(int fd, struct code_id *ret, struct muster_error *err) {
    g_autoptr(EVP_MD_CTX) hash = EVP_MD_CTX_new();
    g_autofree uint8_t *piece = g_malloc(PIECE_BYTES);
    if (!hash || !EVP_DigestInit(hash, EVP_sha256()))
        g_error("this OpenSSL does not offer SHA-256");
    for (off_t at = 0, count; (count = pread(fd, piece, PIECE_BYTES, at)) != 0; at += count) {
        if (count < 0)
            return muster_error_errno(err, errno, "cannot read the archive");
        EVP_DigestUpdate(hash, piece, count);
    }
    EVP_DigestFinal(hash, piece, NULL);
    for (size_t i = 0; i < CODE_ID_LENGTH / 2; i++)
        snprintf(ret->text + 2 * i, 3, "%02x", piece[i]);
    return 0;
}

int code_check(int fd, const char *name, struct muster_error *err) {
    struct code_id found = {""};
    int r = code_find_id(fd, &found, err);
    if (r == 0 && !g_str_has_prefix(name, found.text))
        return muster_error_set(err, -EBADMSG, "the archive does not match its checksum");
    return r;
}

struct bulk_transfer *code_transfer(struct bulk *bulk, const struct link *link, uint16_t port,
                                    const Wire__JobSpec *spec, bool is_send, int fd,
                                    bulk_done_fn *done, void *context) {
    g_autofree char *name = code_name(spec), *object = g_strconcat(CODE_PREFIX, name, NULL);
    struct bulk_request request = {is_send, object,
                                   .ranges = &(struct bulk_range){0, spec->code_size}, 1};
    struct bulk_peer peer = {.endpoint.port = port};
    g_strlcpy(peer.endpoint.host, link_peer_address(link).text, sizeof peer.endpoint.host);
    return bulk_start(bulk, &peer, &request, fd, NEVER, done, context);
}
