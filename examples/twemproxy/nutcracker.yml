# Three uDepot servers behind twemproxy:
#
#   for n in 1 2 3; do
#       udepot-server --data node$n.udepot --memcache 127.0.0.1:1130$n --native 127.0.0.1:750$n &
#   done
#   nutcracker --conf-file nutcracker.yml --stats-addr 127.0.0.1 --output log --pid-file pid
#
# udepot-client gives each key the same server, if it has the same names, weights and hash tag.
udepot:
  listen: 127.0.0.1:11300
  hash: md5
  hash_tag: "{}"
  distribution: ketama
  # A key has one home. With ejection it would be written elsewhere while its server is down, and
  # the old value would be back afterwards.
  auto_eject_hosts: false
  timeout: 2000
  servers:
    - 127.0.0.1:11301:1 node1
    - 127.0.0.1:11302:1 node2
    - 127.0.0.1:11303:1 node3
