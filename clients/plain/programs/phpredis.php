<?php
// A shop on phpredis. As under PHP-FPM, each request has its own process and a new connection.

declare(strict_types=1);

function query(string $id): string
{
    $database = fsockopen('127.0.0.1', (int) getenv('DATABASE_PORT'));
    fwrite($database, "$id\n");
    return stream_get_contents($database);
}

function load(Redis $cache, string $id): string
{
    $row = query($id);
    if ($row !== '') {
        $cache->setex("product:$id", 600, $row);
    }
    return $row;
}

function read(Redis $cache, string $id): string
{
    return $cache->get("product:$id") ?: load($cache, $id);
}

function handle(string $action, string $id): string
{
    $cache = new Redis();
    $cache->connect('127.0.0.1', (int) getenv('REDIS_PORT'));
    $key = "product:$id";
    if ($action === 'delete') {
        $cache->del($key);
        return '';
    }
    return match ($action) {
        'read' => read($cache, $id),
        'read_twice' => $cache->get($key) ?: read($cache, $id),
        'has_then_get' => $cache->get($key) !== false ? (string) $cache->get($key) : load($cache, $id),
        'read_if_exists' => $cache->exists($key) ? (string) $cache->get($key) : load($cache, $id),
    };
}

pcntl_signal(SIGCHLD, SIG_IGN);
echo "ready\n";
while ($request = fscanf(STDIN, '%s %s %s')) {
    [$number, $action, $id] = $request;
    if (pcntl_fork() === 0) {
        try {
            $row = handle($action, $id);
        } catch (Throwable $error) {
            $row = 'error: ' . $error->getMessage();
        }
        echo "$number $row\n";
        exit;
    }
}
