# Leaf routines that never move rsp, so that ferroce_guarded_fault can return for any of them.

.pushsection .text.ferroce_guarded, "ax", @progbits

.macro routine name
    .p2align 5
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    endbr64
.endm

# Copies rdx bytes, between one and two times `width`, as two pieces that may overlap.
.macro both_ends move, first, last, width
    \move \first, [rsi]
    \move \last, [rsi + rdx - \width]
    \move [rdi], \first
    \move [rdi + rdx - \width], \last
    ret
.endm

.cfi_startproc

routine ferroce_guarded_copy
    xor eax, eax
    cmp rdx, 16
    ja 4f
    cmp edx, 8
    jb 2f
    both_ends mov, rcx, r8, 8
2:  cmp edx, 4
    jb 3f
    both_ends mov, ecx, r8d, 4
3:  cmp edx, 1
    jbe 7f
    both_ends mov, cx, r8w, 2
7:  jb 8f
    movzx ecx, byte ptr [rsi]
    mov [rdi], cl
8:  ret
4:  cmp rdx, 32
    ja 5f
    both_ends movups, xmm0, xmm1, 16
5:  cmp rdx, 64
    ja 6f
    movups xmm2, [rsi + 16]
    movups xmm3, [rsi + rdx - 32]
    movups [rdi + 16], xmm2
    movups [rdi + rdx - 32], xmm3
    both_ends movups, xmm0, xmm1, 16
6:  mov rcx, rdx
    rep movsb
    ret

# Copies at least `width` bytes: an unaligned head, aligned stores, an unaligned tail.
.macro vector_loop move, a, b, c, d, width
    \move \a, [rsi]
    \move [rdi], \a
    mov ecx, edi
    not ecx
    and ecx, \width - 1
    inc ecx
    lea rax, [rcx + 4 * \width]
    cmp rax, rdx
    ja 3f
    .p2align 5
2:  \move \a, [rsi + rcx]
    \move \b, [rsi + rcx + \width]
    \move \c, [rsi + rcx + 2 * \width]
    \move \d, [rsi + rcx + 3 * \width]
    \move [rdi + rcx], \a
    \move [rdi + rcx + \width], \b
    \move [rdi + rcx + 2 * \width], \c
    \move [rdi + rcx + 3 * \width], \d
    mov rcx, rax
    add rax, 4 * \width
    cmp rax, rdx
    jbe 2b
3:  cmp rcx, rdx
    je 6f
    sub rdx, \width
    jmp 5f
4:  \move \a, [rsi + rcx]
    \move [rdi + rcx], \a
    add rcx, \width
5:  cmp rcx, rdx
    jb 4b
    \move \a, [rsi + rdx]
    \move [rdi + rdx], \a
6:  xor eax, eax
.endm

routine ferroce_guarded_copy_sse2
    vector_loop movups, xmm0, xmm1, xmm2, xmm3, 16
    ret

routine ferroce_guarded_copy_avx2
    vector_loop vmovdqu, ymm0, ymm1, ymm2, ymm3, 32
    vzeroupper
    ret

routine ferroce_guarded_publish
    xor eax, eax
    cmp edx, 8
    jne 2f
    mov rcx, [rsi]
    mov [rdi], rcx
    ret
2:  cmp edx, 2
    ja 4f
    je 3f
    movzx ecx, byte ptr [rsi]
    mov [rdi], cl
    ret
3:  movzx ecx, word ptr [rsi]
    mov [rdi], cx
    ret
4:  mov ecx, [rsi]
    mov [rdi], ecx
    ret

routine ferroce_guarded_fetch_add
    lock xadd [rdi], rsi
    mov [rdx], rsi
    xor eax, eax
    ret

routine ferroce_guarded_compare_swap
    mov rax, rsi
    lock cmpxchg [rdi], rdx
    mov [rcx], rax
    xor eax, eax
    ret

routine ferroce_guarded_fault
    mov eax, 1
    ret

.cfi_endproc

.purgem routine
.purgem both_ends
.purgem vector_loop
.popsection
