// Leaf routines that leave sp and x30 alone, so that ferroce_guarded_fault can return for any of them.

.pushsection .text.ferroce_guarded, "ax", @progbits

.macro routine name
    .p2align 4
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    hint #34 // bti c
.endm

.macro succeed
    mov w0, #0
    ret
.endm

// Copies between one and two times `width` bytes, which end at x4 and x3, as two pieces that may overlap.
.macro both_ends first, last, width
    ldr \first, [x1]
    ldur \last, [x4, #-\width]
    str \first, [x0]
    stur \last, [x3, #-\width]
    succeed
.endm

.cfi_startproc

routine ferroce_guarded_copy
    add x3, x0, x2
    add x4, x1, x2
    cmp x2, #32
    b.hi 6f
    cmp x2, #16
    b.lo 2f
    both_ends q0, q1, 16
2:  tbz x2, #3, 3f
    both_ends d0, d1, 8
3:  tbz x2, #2, 4f
    both_ends s0, s1, 4
4:  tbz x2, #1, 5f
    both_ends h0, h1, 2
5:  cbz x2, 9f
    ldrb w5, [x1]
    strb w5, [x0]
    succeed
6:  cmp x2, #64
    b.ls 8f
7:  ldp q0, q1, [x1]
    ldp q2, q3, [x1, #32]
    add x1, x1, #64
    stp q0, q1, [x0]
    stp q2, q3, [x0, #32]
    add x0, x0, #64
    sub x2, x2, #64
    cmp x2, #64
    b.hi 7b
    sub x1, x4, #64
    sub x0, x3, #64
8:  ldp q0, q1, [x1]
    ldp q2, q3, [x4, #-32]
    stp q0, q1, [x0]
    stp q2, q3, [x3, #-32]
9:  succeed

routine ferroce_guarded_publish
    tbz x2, #3, 2f
    ldr x3, [x1]
    stlr x3, [x0]
    succeed
2:  tbz x2, #2, 3f
    ldr w3, [x1]
    stlr w3, [x0]
    succeed
3:  tbz x2, #1, 4f
    ldrh w3, [x1]
    stlrh w3, [x0]
    succeed
4:  ldrb w3, [x1]
    stlrb w3, [x0]
    succeed

routine ferroce_guarded_fetch_add
2:  ldaxr x3, [x0]
    add x4, x3, x1
    stlxr w5, x4, [x0]
    cbnz w5, 2b
    str x3, [x2]
    succeed

routine ferroce_guarded_compare_swap
2:  ldaxr x4, [x0]
    cmp x4, x1
    b.ne 3f
    stlxr w5, x2, [x0]
    cbnz w5, 2b
3:  str x4, [x3]
    succeed

routine ferroce_guarded_fault
    mov w0, #1
    ret

.cfi_endproc

.purgem routine
.purgem succeed
.purgem both_ends
.popsection
