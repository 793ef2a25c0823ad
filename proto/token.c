#include "proto/token.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/text.h"
#include "os/files.h"
#include "os/log.h"
#include "os/random.h"

char *token_generate(void) {
    return g_strdup_printf("%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, random_id(),
                           random_id(), random_id(), random_id());
}

char *token_path(const char *given) {
    return given ? g_strdup(given)
                 : g_build_filename(g_get_user_config_dir(), "muster", "token", NULL);
}

int token_read(const char *path, char **ret_token, struct muster_error *err) {
    g_autofree char *file = token_path(path);
    g_autofree char *text = NULL;
    int r = text_read_file(file, &text, err);
    if (r == -ENOENT)
        return muster_error_set(err, r,
                                "there is no token at %s; copy the coordinator's token file there, "
                                "or name it with --token-file",
                                file);
    if (r < 0)
        return r;
    if (!*g_strstrip(text))
        return muster_error_set(
            err, -EINVAL,
            "the token file %s is empty; copy the coordinator's, which it makes "
            "if it has none",
            file);
    *ret_token = g_steal_pointer(&text);
    return 0;
}

/* Puts the file in place whole, unless one is there. Of several that race, on NFS too, one wins.
 * Some file systems have no hard links. Returns an errno. */
static int put_in_place(const char *draft, const char *file) {
    if (link(draft, file) == 0)
        return 0;
    int cause = errno;
    if (cause != EEXIST && renameat2(AT_FDCWD, draft, AT_FDCWD, file, RENAME_NOREPLACE) == 0)
        return 0;
    return errno == EEXIST ? EEXIST : cause;
}

static int make_token_file(const char *file, struct muster_error *err) {
    g_autofree char *folder = g_path_get_dirname(file);
    g_autofree char *draft = g_strdup_printf("%s.%" PRIx64, file, random_id());
    g_autofree char *token = token_generate();
    g_autofree char *line = g_strconcat(token, "\n", NULL);
    g_autoptr(GError) error = NULL;
    if (g_mkdir_with_parents(folder, 0700) < 0)
        return muster_error_errno(err, errno, "cannot make the token file %s", file);
    if (!g_file_set_contents_full(draft, line, -1, G_FILE_SET_CONTENTS_DURABLE, 0600, &error))
        return muster_error_set(err, -EIO, "cannot make the token file: %s", error->message);
    int cause = put_in_place(draft, file);
    unlink(draft);
    if (cause && cause != EEXIST)
        return muster_error_errno(err, cause, "cannot make the token file %s", file);
    if (!cause)
        log_line("made a token in %s; every host that does not share that folder needs a copy",
                 file);
    return 0;
}

int token_read_or_make(const char *path, char **ret_token, struct muster_error *err) {
    g_autofree char *file = token_path(path);
    int r = token_read(file, ret_token, err);
    if (r != -ENOENT)
        return r;
    r = make_token_file(file, err);
    return r < 0 ? r : token_read(file, ret_token, err);
}
