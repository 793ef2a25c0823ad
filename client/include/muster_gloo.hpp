/* Gloo on libmuster. There is nothing to link but the two libraries.
 *
 *     signal(SIGPIPE, SIG_IGN); // Gloo may write to a connection that an abort has shut down.
 *     while (muster_join(muster, &view) == 0) {
 *         try {
 *             auto context = muster_gloo::connect(muster, *view);
 *             ... collectives ...
 *         } catch (const gloo::IoException &error) {
 *             muster_fail(muster, error.what(), true);
 *         }
 *     }
 */
#ifndef MUSTER_GLOO_HPP
#define MUSTER_GLOO_HPP

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include <gloo/common/error.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <muster.h>

namespace muster_gloo {

using Milliseconds = std::chrono::milliseconds;
constexpr Milliseconds default_timeout = std::chrono::seconds(30);

inline void check(int result) {
    if (result < 0)
        throw gloo::IoException(muster_last_error());
}

/* The generation's store. Each context of a generation needs a name of its own. Failures are thrown
 * as gloo::IoException. */
class Store : public gloo::rendezvous::Store {
  public:
    explicit Store(muster *handle, const std::string &name = "",
                   Milliseconds timeout = default_timeout)
        : handle_(handle), prefix_("gloo/" + name + "/"), timeout_(timeout) {
    }

    void set(const std::string &key, const std::vector<char> &data) override {
        check(muster_store_set(handle_, (prefix_ + key).c_str(), data.data(), data.size()));
    }

    /* Gloo reads some keys without waiting for them first, so this waits. */
    std::vector<char> get(const std::string &key) override {
        void *value = nullptr;
        size_t size = 0;
        check(muster_store_get(handle_, (prefix_ + key).c_str(), limit(timeout_), &value, &size));
        const std::unique_ptr<char, void (*)(void *)> owned(static_cast<char *>(value), std::free);
        return {owned.get(), owned.get() + size};
    }

    void wait(const std::vector<std::string> &keys) override {
        wait(keys, timeout_);
    }

    void wait(const std::vector<std::string> &keys, const Milliseconds &timeout) override {
        std::vector<std::string> prefixed(keys.size());
        std::vector<const char *> names(keys.size());
        for (size_t i = 0; i < keys.size(); i++) {
            prefixed[i] = prefix_ + keys[i];
            names[i] = prefixed[i].c_str();
        }
        check(muster_store_wait(handle_, names.data(), names.size(), limit(timeout)));
    }

#ifdef GLOO_STORE_HAS_STORE_V2
    /* The rest of that interface is missing, so has_v2_support stays false. */
    int64_t add(const std::string &key, int64_t amount) override {
        int64_t total = 0;
        check(muster_store_add(handle_, (prefix_ + key).c_str(), amount, &total));
        return total;
    }
#endif

  private:
    /* To Gloo, zero means no time-out. */
    static int64_t limit(Milliseconds timeout) {
        return timeout.count() == 0 ? -1 : timeout.count();
    }

    muster *handle_;
    std::string prefix_;
    Milliseconds timeout_;
};

/* While it lasts, the connections that are made belong to the generation. */
class Guard {
  public:
    explicit Guard(muster *handle) : handle_(handle) {
        check(muster_guard_begin(handle));
    }
    ~Guard() {
        muster_guard_end(handle_);
    }
    Guard(const Guard &) = delete;
    Guard &operator=(const Guard &) = delete;

  private:
    muster *handle_;
};

namespace detail {

using gloo::transport::UnboundBuffer;

/* When a connection fails, Gloo forgets to tell the buffer that was in flight on it, whose owner
 * then waits out the time-out. This hands out buffers that an abort can reach. */
class Transport : public gloo::transport::Context, public std::enable_shared_from_this<Transport> {
  public:
    Transport(muster *handle, const std::shared_ptr<gloo::transport::Context> &inner)
        : gloo::transport::Context(inner->rank, inner->size), handle_(handle), inner_(inner) {
        check(muster_add_hook(handle, MUSTER_ABORT, on_abort, this, default_timeout.count()));
        /* The abort hooks may have run already. */
        if (muster_poll(handle) == MUSTER_RESET_URGENT)
            is_aborted_ = true;
    }
    ~Transport() override {
        muster_remove_hook(handle_, on_abort, this);
    }

    std::unique_ptr<gloo::transport::Pair> &getPair(int peer) override {
        return inner_->getPair(peer);
    }
    std::unique_ptr<gloo::transport::Pair> &createPair(int peer) override {
        return inner_->createPair(peer);
    }
    std::unique_ptr<UnboundBuffer> createUnboundBuffer(void *data, size_t bytes) override {
        return std::make_unique<Buffer>(shared_from_this(), data, bytes);
    }

  private:
    class Buffer : public UnboundBuffer {
      public:
        Buffer(const std::shared_ptr<Transport> &owner, void *data, size_t bytes)
            : UnboundBuffer(data, bytes), owner_(owner),
              inner_(owner->inner_->createUnboundBuffer(data, bytes)) {
            const std::lock_guard<std::mutex> held(owner_->lock_);
            owner_->buffers_.insert(inner_.get());
        }
        ~Buffer() override {
            const std::lock_guard<std::mutex> held(owner_->lock_);
            owner_->buffers_.erase(inner_.get());
        }

        bool waitRecv(int *peer, Milliseconds timeout) override {
            return outcome(!owner_->is_aborted_ && inner_->waitRecv(peer, timeout));
        }
        bool waitSend(int *peer, Milliseconds timeout) override {
            return outcome(!owner_->is_aborted_ && inner_->waitSend(peer, timeout));
        }
        void abortWaitRecv() override {
            inner_->abortWaitRecv();
        }
        void abortWaitSend() override {
            inner_->abortWaitSend();
        }
        void send(int peer, uint64_t slot, size_t offset, size_t bytes) override {
            inner_->send(peer, slot, offset, bytes);
        }
        void recv(int peer, uint64_t slot, size_t offset, size_t bytes) override {
            inner_->recv(peer, slot, offset, bytes);
        }
        void recv(std::vector<int> peers, uint64_t slot, size_t offset, size_t bytes) override {
            inner_->recv(std::move(peers), slot, offset, bytes);
        }

      private:
        /* Collectives ignore what a wait returns, and would go on with data that never came. */
        bool outcome(bool is_done) const {
            if (!is_done && owner_->is_aborted_)
                throw gloo::IoException("the generation has ended; call muster_join");
            return is_done;
        }

        std::shared_ptr<Transport> owner_;
        std::unique_ptr<UnboundBuffer> inner_;
    };

    static const char *on_abort(const muster_view * /*view*/, void *context) {
        auto &self = *static_cast<Transport *>(context);
        const std::lock_guard<std::mutex> held(self.lock_);
        self.is_aborted_ = true;
        for (UnboundBuffer *buffer : self.buffers_) {
            buffer->abortWaitRecv();
            buffer->abortWaitSend();
        }
        return nullptr;
    }

    muster *handle_;
    std::shared_ptr<gloo::transport::Context> inner_;
    std::mutex lock_;
    std::set<UnboundBuffer *> buffers_;
    std::atomic<bool> is_aborted_{false};
};

class Context : public gloo::rendezvous::Context {
  public:
    using gloo::rendezvous::Context::Context;
    void make_abortable(muster *handle) {
        transportContext_ = std::make_shared<Transport>(handle, transportContext_);
    }
};

} // namespace detail

/* The interface that the agent, or the user, has chosen for Gloo. */
inline gloo::transport::tcp::attr chosen_interface(const muster_view &view) {
    const std::string name = "GLOO_SOCKET_IFNAME";
    const char *inherited = std::getenv(name.c_str());
    std::string interfaces = inherited ? inherited : "";
    for (const char *const *variable = view.variables; *variable; variable++)
        if (std::string(*variable).rfind(name + "=", 0) == 0)
            interfaces = *variable + name.size() + 1;
    gloo::transport::tcp::attr attr;
    attr.iface = interfaces.substr(0, interfaces.find(','));
    return attr;
}

/* Connects all the ranks over TCP. An abort makes the context's collectives throw at once, even if
 * a peer is frozen. Destroy it before the next generation, and before muster_free. */
inline std::shared_ptr<gloo::Context> connect(muster *handle, const muster_view &view,
                                              const std::string &name = "",
                                              Milliseconds timeout = default_timeout) {
    const Guard guard(handle);
    auto device = gloo::transport::tcp::CreateDevice(chosen_interface(view));
    auto context = std::make_shared<detail::Context>(view.rank, view.world_size);
    context->setTimeout(timeout);
    auto store = std::make_shared<Store>(handle, name, timeout);
#ifdef GLOO_SHARED_STORE
    context->connectFullMesh(store, device);
#else
    context->connectFullMesh(*store, device);
#endif
    context->make_abortable(handle);
    return context;
}

} // namespace muster_gloo

#endif
