#include "worker/machine/xid.h"

#include <glib.h>

static const struct xid_meaning meanings[] = {
    [13] = {XID_APPLICATION, "exception in a kernel"},
    [31] = {XID_APPLICATION, "illegal memory access"},
    [43] = {XID_APPLICATION, "channel stopped after a program's error"},
    [45] = {XID_APPLICATION, "clean-up after a kill or an earlier error"},
    [68] = {XID_APPLICATION, "video decoder exception"},

    [63] = {XID_SURVIVABLE, "memory row remapped; reset the GPU when convenient"},
    [92] = {XID_SURVIVABLE, "high rate of single-bit ECC errors"},
    [94] = {XID_SURVIVABLE, "contained ECC error"},
    [154] = {XID_SURVIVABLE, "recovery action announced for another XID"},

    [46] = {XID_HARDWARE, "the GPU has stopped processing"},
    [48] = {XID_HARDWARE, "double-bit ECC error"},
    [62] = {XID_HARDWARE, "internal micro-controller halted"},
    [64] = {XID_HARDWARE, "memory row remapping failed"},
    [74] = {XID_HARDWARE, "NVLink error"},
    [79] = {XID_HARDWARE, "the GPU has fallen off the bus"},
    [95] = {XID_HARDWARE, "uncontained ECC error"},
    [109] = {XID_HARDWARE, "context switch timed out"},
    [110] = {XID_HARDWARE, "security fault"},
    [119] = {XID_HARDWARE, "GSP firmware timed out"},
    [120] = {XID_HARDWARE, "GSP firmware error"},
    [136] = {XID_HARDWARE, "NVLink training failed"},
    [140] = {XID_HARDWARE, "unrecovered ECC error"},
    [143] = {XID_HARDWARE, "the GPU failed to initialise"},
    [155] = {XID_HARDWARE, "an NVLink has gone down"},
    [156] = {XID_HARDWARE, "a part of the GPU has been retired"},
    [158] = {XID_HARDWARE, "fatal time-out in the GPU"},
};

struct xid_meaning xid_look_up(unsigned long long xid) {
    if (xid < G_N_ELEMENTS(meanings) && meanings[xid].description)
        return meanings[xid];
    return (struct xid_meaning){XID_UNLISTED, "see NVIDIA's XID catalogue"};
}
