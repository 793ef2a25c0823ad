/* What events from the driver do to the GPUs. Runs against tests/standins/nvml.c. A test that
 * waits in vain is ended by meson's time-out. */
#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "os/cleanup.h"
#include "os/files.h"
#include "tests/unit/unit.h"
#include "worker/machine/gpus.h"

static char *folder, *fifo_path;
static int fifo = -1;
static struct event_base *base;
static struct gpus *gpus;
static unsigned changes;

static void on_change(void *context) {
    changes++;
}

static void watch(const char *machine, const char *given, const char *visible) {
    g_setenv("NVML_STANDIN_GPUS", machine, TRUE);
    struct muster_error err;
    gpus = gpus_probe(given, visible, &err);
    assert_non_null(gpus);
    fifo = open(fifo_path, O_RDWR | O_CLOEXEC);
    assert_true(fifo >= 0);
    gpus_watch(gpus, base, on_change, NULL);
}

static void tell_driver(const char *lines) {
    assert_true(dprintf(fifo, "%s\n", lines) > 0);
}

static const char *await_fault(size_t index) {
    while (!gpus_at(gpus, index)->fault)
        event_base_loop(base, EVLOOP_ONCE);
    return gpus_at(gpus, index)->fault;
}

static void await_free_mib(size_t index, uint64_t mib) {
    while (gpus_at(gpus, index)->memory_free != mib << 20)
        event_base_loop(base, EVLOOP_ONCE);
}

static void await_driver_read_all(void) {
    for (int unread; ioctl(fifo, FIONREAD, &unread) == 0 && unread > 0;)
        g_thread_yield();
}

static unsigned count_threads(void) {
    g_autoptr(GDir) tasks = g_dir_open("/proc/self/task", 0, NULL);
    unsigned count = 0;
    while (g_dir_read_name(tasks))
        count++;
    return count;
}

static int set_up(void **state) {
    folder = g_dir_make_tmp("muster-gpus-XXXXXX", NULL);
    fifo_path = g_build_filename(folder, "fifo", NULL);
    g_setenv("NVML_STANDIN_FIFO", fifo_path, TRUE);
    base = event_base_new();
    changes = 0;
    return 0;
}

/* The stand-in has one machine for the process, so the thread must end before the next test. */
static int tear_down(void **state) {
    g_clear_pointer(&gpus, gpus_free);
    tell_driver("wake");
    while (count_threads() > 1)
        g_usleep(1000);
    muster_close(&fifo);
    event_base_free(base);
    remove_tree(folder);
    g_free(folder);
    g_free(fifo_path);
    return 0;
}

static void test_each_hardware_xid_takes_out_its_gpu_alone(void **state) {
    static const unsigned xids[] = {46,  48,  62,  64,  74,  79,  95,  109, 110,
                                    119, 120, 136, 140, 143, 155, 156, 158};
    watch("GPU-a,GPU-b", NULL, "1,0");
    for (size_t i = 0; i < G_N_ELEMENTS(xids); i++) {
        g_autofree char *line = g_strdup_printf("xid GPU-b %u", xids[i]);
        g_autofree char *expected = g_strdup_printf("XID %u: ", xids[i]);
        tell_driver(line);
        assert_contains(await_fault(0), expected);
        assert_null(gpus_at(gpus, 1)->fault);
        assert_int_equal(changes, i + 1);
        gpus_clear_faults(gpus);
    }
}

static void test_other_xids_take_out_nothing(void **state) {
    static const unsigned xids[] = {13, 31, 43, 45, 68, 63, 92, 94, 154, 0, 8, 999};
    watch("GPU-a,GPU-b", NULL, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(xids); i++) {
        g_autofree char *line = g_strdup_printf("xid GPU-a %u", xids[i]);
        tell_driver(line);
    }
    tell_driver("ecc GPU-b");
    assert_contains(await_fault(1), "double-bit ECC");
    assert_null(gpus_at(gpus, 0)->fault);
    assert_int_equal(changes, 1);
}

static void test_first_fault_is_kept(void **state) {
    watch("GPU-a,GPU-b", NULL, NULL);
    tell_driver("xid GPU-a 74");
    await_fault(0);
    tell_driver("xid GPU-a 79\nxid GPU-b 48\nxid GPU-b 79");
    assert_contains(await_fault(1), "XID 48");
    assert_contains(gpus_at(gpus, 0)->fault, "NVLink");
}

static void test_fault_takes_out_all_instances(void **state) {
    watch("GPU-a:mig=3,GPU-b:mig=1", NULL, "MIG-a-2,MIG-b-0,MIG-GPU-a/1/0");
    tell_driver("xid GPU-a 95");
    assert_contains(await_fault(0), "XID 95");
    assert_null(gpus_at(gpus, 1)->fault);
    assert_contains(gpus_at(gpus, 2)->fault, "XID 95");
}

static void test_only_our_gpus_count(void **state) {
    watch("GPU-a,GPU-b", "9,1", NULL);
    tell_driver("xid GPU-a 79\nxid GPU-b 48");
    assert_contains(await_fault(1), "XID 48");
    assert_null(gpus_at(gpus, 0)->fault);
}

static void test_lost_gpu_stays_out_and_hides_no_other(void **state) {
    watch("GPU-a:no-events,GPU-b", NULL, NULL);
    tell_driver("lost GPU-a");
    assert_contains(await_fault(0), "fallen off the bus");
    gpus_clear_faults(gpus);
    assert_contains(await_fault(0), "fallen off the bus");
    tell_driver("xid GPU-b 64");
    assert_contains(await_fault(1), "XID 64");
}

static void test_recovery_actions_at_the_probe_and_later(void **state) {
    watch("GPU-a:action=0,GPU-b:action=1,GPU-c:action=2,GPU-d:action=3,GPU-e:action=4,"
          "GPU-f:action=5,GPU-g:action=6,GPU-h:action=7,GPU-i:action=99,GPU-j,GPU-k:action=0",
          NULL, NULL);
    static const char at_the_probe[] = "-xxxx-xx--", later[] = "-xxx--xx--";
    for (size_t i = 0; at_the_probe[i]; i++)
        assert_int_equal(gpus_at(gpus, i)->fault ? 'x' : '-', at_the_probe[i]);
    gpus_clear_faults(gpus);
    tell_driver("action GPU-k 2");
    assert_contains(await_fault(10), "reboot");
    for (size_t i = 0; later[i]; i++)
        assert_int_equal(gpus_at(gpus, i)->fault ? 'x' : '-', later[i]);
}

static void test_recovery_action_takes_out_all_instances(void **state) {
    watch("GPU-a:mig=2:action=1,GPU-b:mig=2:action=0", NULL, NULL);
    assert_contains(gpus_at(gpus, 1)->fault, "reset");
    assert_null(gpus_at(gpus, 3)->fault);
    tell_driver("action GPU-b 1");
    assert_contains(await_fault(3), "reset");
    assert_non_null(gpus_at(gpus, 2)->fault);
}

static void test_only_large_moves_of_memory_are_news(void **state) {
    watch("GPU-a:mib=1000,GPU-b:mib=1000", NULL, NULL);
    tell_driver("free GPU-a 990\nfree GPU-b 400");
    await_free_mib(1, 400);
    assert_int_equal(gpus_at(gpus, 0)->memory_free, UINT64_C(1000) << 20);
    assert_int_equal(changes, 1);
    tell_driver("free GPU-a 970");
    await_free_mib(0, 970);
}

static void test_free_does_not_wait_for_a_hung_driver(void **state) {
    watch("GPU-a", NULL, NULL);
    tell_driver("hang");
    await_driver_read_all();
    g_clear_pointer(&gpus, gpus_free);
    assert_int_equal(count_threads(), 2);
}

/* If the thread took the signal, that would end the process. */
static void test_thread_takes_no_signals(void **state) {
    watch("GPU-a", NULL, NULL);
    tell_driver("wake");
    await_driver_read_all();
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGUSR1);
    assert_int_equal(sigwaitinfo(&wanted, NULL), SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &wanted, NULL);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_each_hardware_xid_takes_out_its_gpu_alone),
        TEST(test_other_xids_take_out_nothing),
        TEST(test_first_fault_is_kept),
        TEST(test_fault_takes_out_all_instances),
        TEST(test_only_our_gpus_count),
        TEST(test_lost_gpu_stays_out_and_hides_no_other),
        TEST(test_recovery_actions_at_the_probe_and_later),
        TEST(test_recovery_action_takes_out_all_instances),
        TEST(test_only_large_moves_of_memory_are_news),
        TEST(test_free_does_not_wait_for_a_hung_driver),
        TEST(test_thread_takes_no_signals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
