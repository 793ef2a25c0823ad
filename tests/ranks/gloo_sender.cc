/* In generation 0, rank 1 asks for more data than the sockets hold, and freezes before it comes.
 * Rank 0 is left waiting on a send that is in flight, which Gloo by itself would never fail. */
#include <csignal>
#include <cstdio>
#include <unistd.h>

#include <muster_gloo.hpp>

namespace {

void exchange(muster *handle, const muster_view &view) {
    auto context = muster_gloo::connect(handle, view, "", std::chrono::hours(1));
    std::vector<char> data(64 << 20);
    auto buffer = context->createUnboundBuffer(data.data(), data.size());
    if (view.rank == 1) {
        buffer->recv(0, 0);
        std::raise(SIGSTOP);
    }
    while (access("frozen", F_OK) != 0)
        usleep(1000);
    buffer->send(1, 0);
    std::puts("sending");
    std::fflush(stdout);
    buffer->waitSend();
}

} // namespace

int main() {
    std::signal(SIGPIPE, SIG_IGN);
    muster *handle = nullptr;
    const muster_view *view = nullptr;
    if (muster_open(&handle) < 0)
        return EXIT_FAILURE;
    while (muster_join(handle, &view) == 0 && view->generation == 0) {
        try {
            exchange(handle, *view);
        } catch (const std::exception &error) {
            std::puts("released");
            muster_fail(handle, error.what(), true);
        }
    }
    muster_free(handle);
}
