/* Which GPUs an agent offers. Runs against tests/standins/nvml.c. */
#include <glib.h>

#include "tests/unit/unit.h"
#include "worker/machine/gpus.h"

#define THREE "GPU-aa1,GPU-aa2,GPU-bb3"
#define SPLIT "GPU-a,GPU-b:mig=2"
#define NO_DRIVER NULL

struct row {
    const char *name, *machine, *given, *visible;
    const char *ids;       /* NULL if the list is refused. */
    const char *complaint; /* Part of the error or the problem; NULL if there is none. */
};

static struct gpus *probe(const char *machine, const char *given, const char *visible,
                          struct muster_error *err) {
    g_setenv("NVML_STANDIN_GPUS", machine ?: "", TRUE);
    if (machine)
        g_unsetenv("NVML_STANDIN_INIT_ERROR");
    else
        g_setenv("NVML_STANDIN_INIT_ERROR", "9", TRUE);
    return gpus_probe(given, visible, err);
}

static void check(const struct row *rows, size_t count) {
    for (const struct row *row = rows; row < rows + count; row++) {
        struct muster_error err;
        struct gpus *gpus = probe(row->machine, row->given, row->visible, &err);
        g_autoptr(GString) ids = g_string_new(gpus ? "" : "refused");
        for (size_t i = 0; gpus && i < gpus_count(gpus); i++)
            g_string_append_printf(ids, "%s%s", i ? "," : "", gpus_at(gpus, i)->id);
        const char *complaint = (gpus ? gpus_problem(gpus) : err.message) ?: "";
        if (!g_str_equal(ids->str, row->ids ?: "refused") ||
            (row->complaint ? !strstr(complaint, row->complaint) : complaint[0] != '\0'))
            fail_msg("%s: got \"%s\" and \"%s\"", row->name, ids->str, complaint);
        gpus_free(gpus);
    }
}

static void test_visible_narrows_and_orders(void **state) {
    static const struct row rows[] = {
        {"unset is all", THREE, NULL, NULL, THREE, NULL},
        {"no GPUs", "", NULL, NULL, "", NULL},
        {"empty is none", THREE, NULL, "", "", NULL},
        {"blank is none", THREE, NULL, "  ", "", NULL},
        {"-1 is none", THREE, NULL, "-1", "", NULL},
        {"Slurm's word for none", THREE, NULL, "NoDevFiles", "", NULL},
        {"-1 ends the list", THREE, NULL, "1,-1,0", "GPU-aa2", NULL},
        {"indices keep their order", THREE, NULL, "2,0", "GPU-bb3,GPU-aa1", NULL},
        {"stray spaces and comma", THREE, NULL, " 2 ,\t0, ", "GPU-bb3,GPU-aa1", NULL},
        {"UUIDs", THREE, NULL, "GPU-bb3,GPU-aa2", "GPU-bb3,GPU-aa2", NULL},
        {"a prefix beside an index", THREE, NULL, "GPU-B,0", "GPU-bb3,GPU-aa1", NULL},
        {"missing index", THREE, NULL, "0,7,1", "GPU-aa1,GPU-aa2", "lists 7"},
        {"missing UUID", THREE, NULL, "GPU-cc", "", "lists GPU-cc"},
    };
    check(rows, G_N_ELEMENTS(rows));
}

static void test_malformed_lists(void **state) {
    static const struct row rows[] = {
        {"repeat", THREE, NULL, "0,1,0", NULL, "CUDA_VISIBLE_DEVICES: 0 is listed twice"},
        {"repeat by another name", THREE, NULL, "2,GPU-b", NULL, "GPU-bb3 is listed twice"},
        {"repeat without NVML", NO_DRIVER, "1,01", NULL, NULL, "--gpus: 01 is listed twice"},
        {"instance and its GPU", SPLIT, NULL, "MIG-b-1,1", NULL, "MIG-b-1 is listed twice"},
        {"ambiguous prefix", THREE, NULL, "GPU-aa", NULL, "GPU-aa1 or GPU-aa2"},
        {"bare prefix", THREE, NULL, "GPU-", NULL, "\"GPU-\" is not a GPU"},
        {"hole", THREE, NULL, "0,,1", NULL, "\"\" is not a GPU"},
        {"spaces for commas", THREE, NULL, "0 1", NULL, "\"0 1\" is not a GPU"},
        {"a word", THREE, NULL, "cuda:0", NULL, "\"cuda:0\" is not a GPU"},
        {"huge index", THREE, NULL, "99999999999999999999", NULL, "is not a GPU"},
        {"range", THREE, "0-2", NULL, NULL, "--gpus: \"0-2\" is not a GPU"},
        {"all", THREE, "all", NULL, NULL, "--gpus: \"all\" is not a GPU"},
    };
    check(rows, G_N_ELEMENTS(rows));
}

static void test_mig(void **state) {
    static const struct row rows[] = {
        {"instances replace their GPU", SPLIT, NULL, NULL, "GPU-a,MIG-b-0,MIG-b-1", NULL},
        {"by the GPU's index", SPLIT, NULL, "1", "MIG-b-0,MIG-b-1", NULL},
        {"by UUID", SPLIT, NULL, "MIG-b-1", "MIG-b-1", NULL},
        {"by the older form", SPLIT, NULL, "MIG-GPU-b/2/0", "MIG-GPU-b/2/0", NULL},
        {"missing instance", SPLIT, NULL, "MIG-GPU-b/5/0", "", "lists MIG-GPU-b/5/0"},
        {"no instances", "GPU-a:mig=0,GPU-b", NULL, NULL, "GPU-b", "GPU 0 is in MIG mode"},
    };
    check(rows, G_N_ELEMENTS(rows));
}

static void test_trust_and_trouble(void **state) {
    static const struct row rows[] = {
        {"--gpus beats the variable", THREE, "7,1,left", "0", "7,1,left", NULL},
        {"empty --gpus", THREE, "", "0", "", NULL},
        {"no driver", NO_DRIVER, NULL, NULL, "", "not loaded"},
        {"no driver, a list", NO_DRIVER, NULL, "2,GPU-x,MIG-y", "2,GPU-x,MIG-y", "not loaded"},
        {"no driver, none wanted", NO_DRIVER, NULL, "", "", NULL},
        {"a lost GPU hides no other", "GPU-a,GPU-b:error=15,GPU-c", NULL, NULL, "GPU-a,GPU-c",
         "GPU 1 does not answer: the GPU has fallen off the bus"},
        {"it keeps its index", "GPU-a:error=999,GPU-b,GPU-c", NULL, "1", "GPU-b", "GPU 0 does not"},
        {"a forbidden GPU has none", "GPU-a:error=4,GPU-b", NULL, "0", "GPU-b", NULL},
    };
    check(rows, G_N_ELEMENTS(rows));
}

static void test_driver_mismatch_says_what_to_do(void **state) {
    g_setenv("NVML_STANDIN_INIT_ERROR", "18", TRUE);
    struct muster_error err;
    struct gpus *gpus = gpus_probe(NULL, NULL, &err);
    assert_int_equal(gpus_count(gpus), 0);
    assert_contains(gpus_problem(gpus), "reboot");
    gpus_free(gpus);
}

static void test_model_and_memory(void **state) {
    struct muster_error err;
    struct gpus *gpus = probe("GPU-a:model=A100,GPU-b:model=H100:mib=8192", NULL, "1", &err);
    assert_string_equal(gpus_at(gpus, 0)->model, "H100");
    assert_int_equal(gpus_at(gpus, 0)->memory_total, UINT64_C(8192) << 20);
    assert_int_equal(gpus_at(gpus, 0)->memory_free, UINT64_C(8192) << 20);
    assert_null(gpus_at(gpus, 0)->fault);
    gpus_free(gpus);
}

static void test_given_index_is_not_guessed_among_unlike_gpus(void **state) {
    struct muster_error err;
    struct gpus *gpus = probe("GPU-a:model=T4,GPU-b:model=H100", "0,GPU-b", NULL, &err);
    assert_string_equal(gpus_at(gpus, 0)->model, "");
    assert_int_equal(gpus_at(gpus, 0)->memory_total, 0);
    assert_string_equal(gpus_at(gpus, 1)->model, "H100");
    gpus_free(gpus);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_visible_narrows_and_orders),
        cmocka_unit_test(test_malformed_lists),
        cmocka_unit_test(test_mig),
        cmocka_unit_test(test_trust_and_trouble),
        cmocka_unit_test(test_driver_mismatch_says_what_to_do),
        cmocka_unit_test(test_model_and_memory),
        cmocka_unit_test(test_given_index_is_not_guessed_among_unlike_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
