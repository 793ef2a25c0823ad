/* A process's home rank is the RANK that it begins with. The coordinator grants them. */
#include "worker/core/internal.h"

static bool has_home(const struct resident *resident) {
    return resident->home_rank >= 0 && resident_is_wanted(resident);
}

static bool is_free(const struct tenancy *tenancy, int rank, int above) {
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (resident->home_rank == rank && has_home(resident) &&
            (resident->local_rank >= 0 || resident_has_granted_gpus(tenancy, resident)))
            return false;
    return rank > above;
}

int free_home_rank(const struct tenancy *tenancy, int above) {
    for (guint i = 0; i < tenancy->granted_homes->len; i++)
        if (is_free(tenancy, g_array_index(tenancy->granted_homes, int, i), above))
            return g_array_index(tenancy->granted_homes, int, i);
    int rank = tenancy->spare_home;
    while (!is_free(tenancy, rank, above))
        rank++;
    return rank;
}

static int compare_homes(const void *a, const void *b) {
    return ((const struct place *)a)->home_rank - ((const struct place *)b)->home_rank;
}

void place_by_home_rank(struct tenancy *tenancy, const GPtrArray *residents) {
    struct place *places = tenancy->places;
    int count = 0;
    FOR_EACH (struct resident, resident, residents)
        places[count++].home_rank = resident->home_rank;
    for (int last = -1; count < tenancy->size; count++)
        last = places[count].home_rank = free_home_rank(tenancy, last);
    qsort(places, count, sizeof *places, compare_homes);
    FOR_EACH (struct resident, resident, residents) {
        struct place *place = places;
        while (place->home_rank != resident->home_rank || place->gpus)
            place++;
        take_place(tenancy, resident, place);
    }
    /* Its GPUs may be granted again before it is turned away, but its home rank is gone. */
    FOR_EACH (struct resident, resident, tenancy->residents)
        for (int i = 0; i < count && resident_is_available(resident); i++)
            resident->is_discarded |= resident->home_rank == places[i].home_rank;
}

size_t tenancy_home_ranks(const struct tenancy *tenancy, int *ret) {
    size_t count = 0;
    FOR_EACH (struct resident, resident, tenancy->residents)
        if (tenancy->keeps_home_ranks && has_home(resident))
            ret[count++] = resident->home_rank;
    return count;
}
