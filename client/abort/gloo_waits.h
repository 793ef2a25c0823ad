/* Ends the waits of a Gloo that somebody else has built, such as PyTorch's. */
#pragma once

/* Until gloo_waits_allow, each wait soon fails. Nothing happens without muster_guard_gloo. */
void gloo_waits_end(void);
void gloo_waits_allow(void);
