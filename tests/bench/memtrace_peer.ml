(* With memtrace's own library: `peer TRACE` decodes a trace, and `peer TRACE LONG` writes it a
   hundred times over. *)
open Trace

let decode filename =
  let events = ref 0 in
  Reader.iter (Reader.open_ ~filename) (fun _ _ -> incr events);
  Printf.printf "%d events\n" !events

(* Returns the time of the last event. *)
let append writer start filename =
  let reader = Reader.open_ ~filename and ids = Hashtbl.create 1000 and now = ref start in
  Reader.iter reader (fun time event ->
      now := Timedelta.offset start time;
      match event with
      | Alloc { obj_id; length; nsamples; source; backtrace_buffer; backtrace_length = depth; _ } ->
        let callstack = Array.init depth (fun i -> backtrace_buffer.(depth - 1 - i)) in
        Writer.put_alloc writer !now ~length ~nsamples ~source ~callstack
          ~decode_callstack_entry:(Reader.lookup_location_code reader)
        |> Hashtbl.replace ids obj_id
      | Promote id -> Writer.put_promote writer !now (Hashtbl.find ids id)
      | Collect id -> Writer.put_collect writer !now (Hashtbl.find ids id));
  Reader.close reader;
  !now

let repeat filename output =
  let info = Reader.info (Reader.open_ ~filename) in
  let file = Unix.openfile output [ O_WRONLY; O_CREAT; O_TRUNC ] 0o600 in
  let writer = Writer.create file ~getpid:(fun () -> info.pid) info in
  let now = ref info.start_time in
  for _ = 1 to 100 do
    now := append writer !now filename
  done;
  Writer.close writer

let () = if Array.length Sys.argv = 2 then decode Sys.argv.(1) else repeat Sys.argv.(1) Sys.argv.(2)
