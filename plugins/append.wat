;; A whole plugin in WebAssembly's text format. It appends the request to the key's value, and
;; responds with the new value. It loops on an empty request, to show what then becomes of it.
(module
  (import "udepot_v1" "take" (func $take (param i32)))
  (import "udepot_v1" "length" (func $length (param i32 i32) (result i64)))
  (import "udepot_v1" "read" (func $read (param i32 i32 i64 i64) (result i64)))
  (import "udepot_v1" "write" (func $write (param i32 i32 i32 i32 i64) (result i64)))
  (import "udepot_v1" "respond" (func $respond (param i32 i32) (result i64)))
  ;; Room for the longest key and the longest request.
  (memory (export "memory") 17)

  (func (export "invoke") (param $key i32) (param $request i32) (local $bytes i64)
    (loop $forever (br_if $forever (i32.eqz (local.get $request))))
    ;; The key goes to address 0, and the request after it.
    (call $take (i32.const 0))
    (local.set $bytes (call $length (i32.const 0) (local.get $key)))
    (if (i64.lt_s (local.get $bytes) (i64.const 0)) (then (local.set $bytes (i64.const 0))))
    (drop (call $write (i32.const 0) (local.get $key) (local.get $key) (local.get $request) (local.get $bytes)))
    (local.set $bytes (call $read (i32.const 0) (local.get $key) (i64.const 0) (i64.const -1)))
    (call $take (i32.const 0))
    (drop (call $respond (i32.const 0) (i32.wrap_i64 (local.get $bytes))))))
