/* train.c on Gloo. */
#include <csignal>

#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <muster_gloo.hpp>

#include "train.h"

namespace {

constexpr std::chrono::minutes timeout(10);

struct Mesh {
    muster *handle = nullptr;
    std::shared_ptr<gloo::Context> context;
};

template <typename Work> int attempt(Mesh &mesh, Work work) {
    try {
        work();
        return 0;
    } catch (const std::exception &error) {
        const bool lost_peer = dynamic_cast<const gloo::IoException *>(&error) != nullptr;
        muster_fail(mesh.handle, error.what(), lost_peer);
        return -1;
    }
}

int connect_mesh(void *self, const muster_view *view) {
    Mesh &mesh = *static_cast<Mesh *>(self);
    return attempt(mesh,
                   [&] { mesh.context = muster_gloo::connect(mesh.handle, *view, "", timeout); });
}

int sum_over_mesh(void *self, int64_t *values, size_t count) {
    Mesh &mesh = *static_cast<Mesh *>(self);
    return attempt(mesh, [&] {
        void (*add)(void *, const void *, const void *, size_t) = gloo::sum<int64_t>;
        gloo::AllreduceOptions options(mesh.context);
        options.setOutput(values, count);
        options.setReduceFunction(add);
        gloo::allreduce(options);
    });
}

/* By now the main thread is waiting in muster_join, and so has done with the context. */
const char *drop_context(const muster_view * /*view*/, void *self) {
    static_cast<Mesh *>(self)->context.reset();
    return nullptr;
}

} // namespace

int main(int argc, char **argv) {
    std::signal(SIGPIPE, SIG_IGN);
    Mesh mesh;
    if (muster_open(&mesh.handle) < 0 ||
        muster_add_hook(mesh.handle, MUSTER_FINALIZE, drop_context, &mesh, 30000) < 0)
        return complain();
    const transport gloo = {&mesh, connect_mesh, sum_over_mesh};
    const int status = train(mesh.handle, &gloo, argc, argv);
    mesh.context.reset();
    muster_free(mesh.handle);
    return status;
}
