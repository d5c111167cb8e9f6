classdef tcpclient < handle
    % A mock of MATLAB's tcpclient, which Octave lacks. write() appends to socket.bin, which the test forwards.
    properties
        NumBytesAvailable = 0;
    end
    methods
        function self = tcpclient(host, port, varargin)
            assert(ischar(host) && isnumeric(port));
        end
        function write(self, bytes)
            assert(isa(bytes, 'uint8') && isrow(bytes));
            file = fopen('socket.bin', 'a');
            fwrite(file, bytes);
            fclose(file);
        end
    end
end
