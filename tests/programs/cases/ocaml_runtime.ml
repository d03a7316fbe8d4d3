(*
// about: OCaml's collector finds the roots in each frame by its return address, and exceptions cut the stack
// build: cp $SRC prog.ml && ocamlopt -inline 0 prog.ml -o prog
// exit: 0
// calls: caml_gc_compaction 20
*)
type tree = Leaf | Node of tree * int * tree

let rec build depth =
  if depth = 0 then Leaf
  else
    let left = build (depth - 1) in
    Node (left, depth, build (depth - 1))

exception Found of int

let rec search wanted sum = function
  | Leaf -> sum
  | Node (left, value, right) ->
      if sum > wanted then (Gc.compact (); raise (Found sum));
      search wanted (search wanted (sum + value) left) right

let () =
  Printexc.record_backtrace true;
  for round = 1 to 20 do
    try ignore (search (round * 1000) 0 (build 14)) with Found sum -> Printf.printf "%d\n" sum
  done
