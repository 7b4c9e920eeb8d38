//! The uverbs, ucm and rxe structures, and the ring protocol.
