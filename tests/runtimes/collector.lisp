;; Stops the world by signal while other threads are inside malloc; then overflows its stack.
(defun allocate-blocks ()
  (dotimes (index 20000 index)
    (free-alien (make-alien char 3000))
    (when (zerop (mod index 2000)) (gc))))
(print (mapcar #'sb-thread:join-thread (loop repeat 4 collect (sb-thread:make-thread #'allocate-blocks))))
(defun recurse (depth) (1+ (recurse (1+ depth))))
(print (handler-case (recurse 0) (storage-condition () :overflow)))
(print (process-exit-code (run-program "/bin/sh" '("-c" "exit 3"))))
