<?php

// php-memcached and its sessions, against a server on loopback whose port is the first argument.

$expect = function (string $step, mixed $got, mixed $want): void {
    if ($got !== $want) {
        fwrite(STDERR, "$step gives " . var_export($got, true) . "\n");
        exit(1);
    }
};

foreach ([false, true] as $isBinary) {
    $client = new Memcached();
    $client->setOption(Memcached::OPT_BINARY_PROTOCOL, $isBinary);
    $client->addServer('127.0.0.1', (int) $argv[1]);
    $expect('version', array_values($client->getVersion()), ['1.6.18']);
    $expect('flush', $client->flush(), true);
    $items = ['a' => ['x' => 1.5], 'n' => 5, 'long' => str_repeat('x', 100000)];
    $expect('setMulti', $client->setMulti($items, 60), true);
    $expect('getMulti', $client->getMulti(['a', 'n', 'none', 'long']), $items);
    $expect('add', $client->add('a', 1), false);
    $expect('increment', $client->increment('n', 3), 8);
    $token = $client->get('a', null, Memcached::GET_EXTENDED)['cas'];
    $expect('cas', [$client->cas($token, 'a', 2), $client->cas($token, 'a', 3)], [true, false]);
    $expect('touch', $client->touch('a', 600), true);
    $expect('delete', [$client->delete('a'), $client->get('a')], [true, false]);
    $expect('stats', array_values($client->getStats())[0]['pid'] > 0, true);
}

$options = ['save_handler' => 'memcached', 'save_path' => "127.0.0.1:$argv[1]", 'use_cookies' => 0];
foreach ([1, 2, 3] as $visit) {
    session_id('visitor');
    $expect('session_start', session_start($options), true);
    $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
    $expect('the session', $_SESSION['visits'], $visit);
    $expect('session_write_close', session_write_close(), true);
    $_SESSION = [];
}
$expect('the stored session', $client->get('memc.sess.key.visitor'), 'visits|i:3;');
echo "php-memcached works, with sessions\n";
